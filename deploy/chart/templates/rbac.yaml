{{- $scaling := .Values.nodes.scaling }}
{{- if not (has $scaling (list "auto" "duto" "keda" "hpa")) }}
{{- fail "nodes.scaling must be auto, duto, keda or hpa" }}
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "duto.metadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "duto.metadata" . | nindent 2 }}
  namespace: {{ include "duto.nodesNamespace" . | quote }}
rules:
  - apiGroups: [apps]
    resources: [statefulsets, deployments]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [secrets, services]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, delete]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  - apiGroups: [""]
    resources: [events]
    verbs: [list, watch]
  # Duto always deletes the autoscalers that an earlier setting created.
  - apiGroups: [autoscaling]
    resources: [horizontalpodautoscalers]
    verbs: [list, watch, delete{{ if ne $scaling "duto" }}, create, patch{{ end }}]
  - apiGroups: [keda.sh]
    resources: [scaledobjects, triggerauthentications]
    verbs: [list, watch, delete{{ if has $scaling (list "auto" "keda") }}, create, patch{{ end }}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "duto.metadata" . | nindent 2 }}
  namespace: {{ include "duto.nodesNamespace" . | quote }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ include "duto.name" . | quote }}
subjects:
  - kind: ServiceAccount
    name: {{ include "duto.name" . | quote }}
    namespace: {{ .Release.Namespace | quote }}
