# The tag is the chart's appVersion, unless it is set here.
image: {repository: localhost/berth, tag: ""}

# Each becomes a --driver.
drivers: [sim]
# Further flags of `berth serve`.
extraArgs: []
env: {}

# Offers the chips as berth.local/DRIVER, for a container's limits.
devicePlugin: true
# Offers the chips to resource claims. It needs Kubernetes 1.34, and CDI in the container runtime.
dra: false

# Kubelet's --root-dir. On k0s it is /var/lib/k0s/kubelet.
kubeletRoot: /var/lib/kubelet
# Folders of the node: for models and pods' sockets, for the admin's socket, and for CDI files.
stateDir: /var/lib/berth
socketDir: /run/berth
cdiDir: /var/run/cdi

# Nodes with accelerators are often tainted to keep other pods off them.
tolerations:
  - {key: nvidia.com/gpu, operator: Exists}
  - {key: amd.com/gpu, operator: Exists}
  - {key: aws.amazon.com/neuron, operator: Exists}
  - {key: google.com/tpu, operator: Exists}
  - {key: accelerator, operator: Exists}
nodeSelector: {}
runtimeClassName: ""
priorityClassName: system-node-critical
resources: {}
# Keep it above --drain-timeout.
terminationGracePeriodSeconds: 45
