{{- $image := required "set image to one built from deploy/Dockerfile" .Values.image }}
{{- $secret := required "set existingSecret to a Secret with DUTO_DATABASE, DUTO_MASTER_KEY and DUTO_TOKEN" .Values.existingSecret }}
{{- $kafka := .Values.kafka }}
{{- $machines := dict "kubernetes.io/os" "linux" "kubernetes.io/arch" .Values.architecture }}
{{- $pod := dict "spec" (dict "nodeSelector" (deepCopy $machines) "imagePullSecrets" .Values.imagePullSecrets) }}
{{- $settings := dict
  "DUTO_HOST" "0.0.0.0"
  "DUTO_HOME" "/var/lib/duto/home"
  "DUTO_KAFKA" (required "set kafka.bootstrapServers" $kafka.bootstrapServers)
  "DUTO_KAFKA_USERNAME" $kafka.username
  "DUTO_KAFKA_SASL_MECHANISM" $kafka.saslMechanism
  "DUTO_KAFKA_TLS" $kafka.tls
  "DUTO_KAFKA_CA_FILE" (and $kafka.caSecret "/run/kafka-ca/ca.crt")
  "DUTO_KAFKA_CERT_FILE" (and $kafka.clientSecret "/run/kafka-client/tls.crt")
  "DUTO_KAFKA_KEY_FILE" (and $kafka.clientSecret "/run/kafka-client/tls.key")
  "DUTO_KAFKA_REPLICATION_FACTOR" $kafka.replicationFactor
  "DUTO_KUBERNETES_IMAGE" $image
  "DUTO_KUBERNETES_NAMESPACE" (include "duto.nodesNamespace" .)
  "DUTO_KUBERNETES_SCALING" .Values.nodes.scaling
  "DUTO_KUBERNETES_LAG_PER_COPY" (int .Values.nodes.lagPerCopy)
  "DUTO_KUBERNETES_POD" (toJson (mergeOverwrite $pod .Values.nodes.pod))
  "DUTO_KUBERNETES_CONTAINER" (toJson .Values.nodes.container)
  "DUTO_KUBERNETES_SERVICE" (toJson .Values.nodes.service)
}}
{{- $certificates := dict "kafka-ca" $kafka.caSecret "kafka-client" $kafka.clientSecret }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "duto.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      {{- include "duto.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "duto.selector" . | nindent 8 }}
    spec:
      serviceAccountName: {{ include "duto.name" . | quote }}
      enableServiceLinks: false
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson (merge (deepCopy .Values.nodeSelector) $machines) }}
      tolerations: {{ toJson .Values.tolerations }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "duto.selector" . | nindent 14 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: duto
          image: {{ $image | quote }}
          command: [duto, up, --runner, kubernetes]
          envFrom:
            - secretRef: {name: {{ $secret | quote }}}
          env:
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            - {name: DUTO_ADVERTISE_URL, value: "http://$(POD_IP):8420"}
            {{- range $name, $value := $settings }}
            {{- if $value }}
            - name: {{ $name }}
              value: {{ toString $value | replace "$" "$$" | quote }}
            {{- end }}
            {{- end }}
            {{- with .Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: http, containerPort: 8420}
          # This does not probe /healthz, because the API must stay up to report that Kafka is unreachable.
          startupProbe:
            httpGet: {path: /livez, port: http}
            periodSeconds: 2
            failureThreshold: 90
          readinessProbe:
            httpGet: {path: /livez, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /livez, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            preStop: {sleep: {seconds: 3}}
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: home, mountPath: /var/lib/duto}
            {{- if .Values.medallion.existingClaim }}
            # This needs its own mount, or the container runtime would create it as root for the next two.
            - {name: home, mountPath: /var/lib/duto/home, subPath: home}
            - {name: medallion, mountPath: /var/lib/duto/home/medallion, subPath: medallion}
            - {name: medallion, mountPath: /var/lib/duto/home/workspaces, subPath: workspaces}
            {{- end }}
            - {name: tmp, mountPath: /tmp}
            {{- range $name, $from := $certificates }}
            {{- if $from }}
            - {name: {{ $name }}, mountPath: /run/{{ $name }}, readOnly: true}
            {{- end }}
            {{- end }}
      volumes:
        - {name: home, emptyDir: {}}
        {{- with .Values.medallion.existingClaim }}
        - {name: medallion, persistentVolumeClaim: {claimName: {{ . | quote }}}}
        {{- end }}
        - {name: tmp, emptyDir: {}}
        {{- range $name, $from := $certificates }}
        {{- if $from }}
        - {name: {{ $name }}, secret: {secretName: {{ $from | quote }}, defaultMode: 288}}
        {{- end }}
        {{- end }}
