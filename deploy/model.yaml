# A model with two replicas, on a chip each. It expects a claim called "models" that holds the
# calbin. See docs/kubernetes.md.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: chat
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: chat}
  strategy:
    # An old pod gives up its chip first, so a roll-out needs no spare one.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  template:
    metadata:
      labels: {app.kubernetes.io/name: chat}
    spec:
      automountServiceAccountToken: false
      # More than the sleep below and the server's --drain-timeout.
      terminationGracePeriodSeconds: 45
      securityContext: {runAsNonRoot: true, runAsUser: 65534, runAsGroup: 65534}
      containers:
        - name: model
          image: localhost/berth:0.1.0
          args:
            - proxy
            - --load=chat=/models/chat-v1.calbin
            # Whoever can reach the port can run the model, and do nothing else.
            - --listen=0.0.0.0:8000
            - --insecure
          resources:
            limits: {berth.local/sim: 1}
          ports:
            - {name: inference, containerPort: 8000}
          # The port opens once the model is loaded.
          startupProbe:
            tcpSocket: {port: inference}
            periodSeconds: 1
            failureThreshold: 1800
          readinessProbe:
            httpGet: {path: /health, port: inference}
            periodSeconds: 1
            timeoutSeconds: 3
          # Not /health: restarting the pod would cure neither a chip nor the server.
          livenessProbe:
            tcpSocket: {port: inference}
          lifecycle:
            # Time for the Service to stop sending requests here.
            preStop:
              sleep: {seconds: 3}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: models, mountPath: /models, readOnly: true}
            # A folder or a hub id is compiled into here.
            - {name: cache, mountPath: /tmp}
      volumes:
        - name: models
          persistentVolumeClaim: {claimName: models, readOnly: true}
        - name: cache
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: chat
spec:
  selector: {app.kubernetes.io/name: chat}
  ports:
    - {name: http, port: 80, targetPort: inference, appProtocol: http}
    - {name: grpc, port: 8001, targetPort: inference, appProtocol: kubernetes.io/h2c}
