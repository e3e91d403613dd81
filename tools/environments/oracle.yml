# Programs that we did not write, which tests and benchmarks compare Berth with.
channels:
  - conda-forge
dependencies:
  - python=3.12
  - transformers=5.17
  - pytorch-cpu=2
  - scikit-learn
  - gguf
  - openai
  - tritonclient
  - grpcio-tools
  - cryptography
  - curl
  - grpcurl=1
  - prometheus_client
  - pytest
  - mypy
  - pip
  - pip:
      # conda-forge's build does not allow this transformers.
      - sentence-transformers==5.3.0
