# Programs that we did not write, which tests and benchmarks compare Berth with.
channels:
  - conda-forge
dependencies:
  - python=3.12
  - transformers=5.17
  - pytorch-cpu=2
  - scikit-learn
  - scikit-image
  - sentencepiece
  - gguf
  - openai
  - jsonschema
  - tritonclient
  - grpcio-tools
  - cryptography
  - curl
  - grpcurl=1
  - prometheus_client
  - tree_sitter
  - tree-sitter-c
  - pytest
  - mypy
  - pip
  - pip:
      # conda-forge's builds do not allow this transformers.
      - sentence-transformers==6.3.0
      - peft==0.22.0
      # The ONNX node tests, an exporter whose conda-forge build writes wrong biases, and the peers.
      - onnx==1.21.0
      - onnxscript==0.7.2
      - onnxruntime
      - openvino
