# Required. The image of the control plane and the nodes, from deploy/Dockerfile. A new image restarts every node.
image: ""
imagePullSecrets: []
# The image's CPU architecture. The control plane compiles Go Functions and nodes run them, so both must use it.
architecture: amd64

# Required. A Secret of yours with DUTO_DATABASE, DUTO_MASTER_KEY and DUTO_TOKEN, and DUTO_KAFKA_PASSWORD for SASL.
existingSecret: ""

kafka:
  # Required.
  bootstrapServers: ""
  username: ""
  saslMechanism: PLAIN
  tls: false
  # A Secret with the `ca.crt` to trust.
  caSecret: ""
  # A Secret with a client's `tls.crt` and `tls.key`.
  clientSecret: ""
  # The default is 3, or the number of brokers if that is less.
  replicationFactor: null

# One replica is the leader. The others pass requests on to it, and take over when it is lost.
replicas: 2
resources:
  requests: {cpu: 250m, memory: 512Mi}
  # The Go compiler and `duto try` run here too.
  limits: {memory: 2Gi}
# Further variables of the control plane, as in a container's `env`.
env: []
nodeSelector: {}
tolerations: []

medallion:
  # A ReadWriteMany claim for medallion runs' files, records and datasets. Without one they are lost with the leader's pod.
  # Runs use the control plane's memory: see docs/kubernetes.md.
  existingClaim: ""

service:
  type: ClusterIP
  port: 8420

nodes:
  # The nodes' namespace, by default the release's. It must exist, and should hold nothing but this Duto,
  # because Duto's Role covers every Secret there.
  namespace: ""
  # auto (KEDA where installed, or else duto), duto, keda or hpa.
  scaling: auto
  # The lag for which KEDA runs one copy.
  lagPerCopy: 1000
  # These are merged into each node's pod template, its container, and an HTTP Input's Service.
  pod: {}
  container:
    resources:
      requests: {cpu: 100m, memory: 256Mi}
      limits: {memory: 1Gi}
  service: {}
