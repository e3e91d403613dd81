# libyaml, which is linked statically into `berth apply`.
channels:
  - conda-forge
dependencies:
  - yaml=0.2.5
