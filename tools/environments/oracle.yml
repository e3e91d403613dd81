# Programs that we did not write, which tests and benchmarks compare Berth with.
channels:
  - conda-forge
dependencies:
  - python=3.12
  - transformers=5.17
  - pytorch-cpu=2
  - gguf
  - grpcurl=1
  - prometheus_client
  - pytest
  - mypy
  - pip
