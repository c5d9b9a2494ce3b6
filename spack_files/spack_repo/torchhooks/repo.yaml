repo:
  namespace: torchhooks
  api: v2.0
