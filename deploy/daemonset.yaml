# Berth on every node, as the device plugin for its chips. See docs/kubernetes.md.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: berth
  namespace: kube-system
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: berth}
  updateStrategy:
    # A node's chips and state folder take one server at a time.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  template:
    metadata:
      labels: {app.kubernetes.io/name: berth}
    spec:
      priorityClassName: system-node-critical
      # Nodes with accelerators are often tainted to keep other pods off them.
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists}
        - {key: amd.com/gpu, operator: Exists}
        - {key: aws.amazon.com/neuron, operator: Exists}
        - {key: google.com/tpu, operator: Exists}
        - {key: accelerator, operator: Exists}
      automountServiceAccountToken: false
      # More than --drain-timeout.
      terminationGracePeriodSeconds: 45
      containers:
        - name: berth
          image: localhost/berth:0.1.0
          args:
            - serve
            - --kubelet
            - --driver=sim
            - --state-dir=/var/lib/berth
            # The only port. Whoever can reach it can read the metrics.
            - --metrics=0.0.0.0:9464
            - --insecure
          env:
            - {name: BERTH_ADDRESS, value: "unix:/run/berth/berth.sock"}
          ports:
            - {name: metrics, containerPort: 9464}
          # It is ready once its stored models are back.
          startupProbe:
            httpGet: {path: /health, port: metrics}
            periodSeconds: 1
            failureThreshold: 1800
          livenessProbe:
            httpGet: {path: /health, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: device-plugins, mountPath: /var/lib/kubelet/device-plugins}
            - {name: pod-resources, mountPath: /var/lib/kubelet/pod-resources}
            # Kubelet mounts folders from here into pods, so its path must be the host's.
            - {name: state, mountPath: /var/lib/berth}
            - {name: socket, mountPath: /run/berth}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: device-plugins
          hostPath: {path: /var/lib/kubelet/device-plugins, type: Directory}
        - name: pod-resources
          hostPath: {path: /var/lib/kubelet/pod-resources, type: Directory}
        - name: state
          hostPath: {path: /var/lib/berth, type: DirectoryOrCreate}
        - name: socket
          hostPath: {path: /run/berth, type: DirectoryOrCreate}
        - name: scratch
          emptyDir: {}
