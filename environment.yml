# The development environment. ./dev creates it, and caches it under this file's hash.
name: tracefold
channels:
  - conda-forge
  - nodefaults
dependencies:
  # Libraries
  - pytorch ==2.13.0 cpu_mkl*
  - onednn=3.13.4
  - libhwy=1.4.0
  - nlohmann_json=3.12.0
  - cli11=2.7.2
  - fmt=12.1.0
  - zlib=1.3.2
  - minizip=4.2.2
  - cpp-httplib=0.43.2
  - graphviz=14.1.2
  - gtest=1.18.0
  - benchmark=1.9.5
  # Build tools
  - gxx_linux-64=14.4.0
  - cmake=4.4.4
  - ninja=1.13.2
  - ccache=4.14
  - scikit-build-core=1.1.1
  # Models for tests and benchmarks
  - python=3.11
  - torchvision ==0.28.0 cpu*
  - timm=1.0.27
  - transformers=5.17.0
  - pytest=9.1.1
  - pip
  # A browser, to test the report
  - firefox=157.0
  - geckodriver=0.37.1
  - selenium=4.51.0
  # Linters, and the compiler for sanitizers and fuzzers
  - clang-tools=22.1.0
  - clangxx=22.1.0
  - ruff=0.16.9
  - mypy=2.3.0
