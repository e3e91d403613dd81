# A Kubernetes node for the tests. Its container runtime comes from the system's packages.
channels:
  - conda-forge
dependencies:
  - kubernetes-server=1.34
  - kubernetes-node=1.34
  - kubernetes-client=1.34
  - kubernetes-helm=4
  - etcd
