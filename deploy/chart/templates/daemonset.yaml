{{- $root := .Values.kubeletRoot | trimSuffix "/" }}
{{- if not (or .Values.devicePlugin .Values.dra) }}
{{- fail "Set devicePlugin or dra, or no pod could get a chip." }}
{{- end }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: {{ .Release.Name }}}
  updateStrategy:
    # A node's chips and state folder take one server at a time.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  template:
    metadata:
      labels: {app.kubernetes.io/name: {{ .Release.Name }}}
    spec:
      {{- range $key := list "priorityClassName" "runtimeClassName" "tolerations" "nodeSelector" }}
      {{- with get $.Values $key }}
      {{ $key }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      automountServiceAccountToken: {{ .Values.dra }}
      {{- if .Values.dra }}
      serviceAccountName: {{ .Release.Name }}
      {{- end }}
      terminationGracePeriodSeconds: {{ .Values.terminationGracePeriodSeconds }}
      containers:
        - name: berth
          image: {{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
          args:
            - serve
            {{- if .Values.devicePlugin }}
            - --kubelet
            {{- end }}
            {{- if .Values.dra }}
            - --dra
            {{- end }}
            {{- range .Values.drivers }}
            - {{ print "--driver=" . | quote }}
            {{- end }}
            {{- if ne $root "/var/lib/kubelet" }}
            - {{ print "--kubelet-dir=" $root | quote }}
            {{- end }}
            - {{ print "--state-dir=" .Values.stateDir | quote }}
            # The only port. Whoever can reach it can read the metrics.
            - --metrics=0.0.0.0:9464
            - --insecure
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - {name: BERTH_ADDRESS, value: "unix:/run/berth/berth.sock"}
            {{- if .Values.dra }}
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            {{- end }}
            {{- range $name, $value := .Values.env }}
            - {name: {{ quote $name }}, value: {{ quote $value }}}
            {{- end }}
          {{- with .Values.resources }}
          resources: {{ toJson . }}
          {{- end }}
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
          # Kubelet is told of paths in its own folder and in the state folder, so those must be the
          # same here as on the node.
          volumeMounts:
            {{- if .Values.devicePlugin }}
            - {name: device-plugins, mountPath: "{{ $root }}/device-plugins"}
            - {name: pod-resources, mountPath: "{{ $root }}/pod-resources"}
            {{- end }}
            {{- if .Values.dra }}
            - {name: registry, mountPath: "{{ $root }}/plugins_registry"}
            - {name: plugin, mountPath: "{{ $root }}/plugins/berth.local"}
            - {name: cdi, mountPath: /var/run/cdi}
            {{- end }}
            - {name: state, mountPath: {{ quote .Values.stateDir }}}
            - {name: socket, mountPath: /run/berth}
            - {name: scratch, mountPath: /tmp}
      volumes:
        {{- if .Values.devicePlugin }}
        - name: device-plugins
          hostPath: {path: "{{ $root }}/device-plugins", type: Directory}
        - name: pod-resources
          hostPath: {path: "{{ $root }}/pod-resources", type: Directory}
        {{- end }}
        {{- if .Values.dra }}
        - name: registry
          hostPath: {path: "{{ $root }}/plugins_registry", type: Directory}
        - name: plugin
          hostPath: {path: "{{ $root }}/plugins/berth.local", type: DirectoryOrCreate}
        - name: cdi
          hostPath: {path: {{ quote .Values.cdiDir }}, type: DirectoryOrCreate}
        {{- end }}
        - name: state
          hostPath: {path: {{ quote .Values.stateDir }}, type: DirectoryOrCreate}
        - name: socket
          hostPath: {path: {{ quote .Values.socketDir }}, type: DirectoryOrCreate}
        - name: scratch
          emptyDir: {}
