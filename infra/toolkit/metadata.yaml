spec:
  requirements:
    services: [storage.googleapis.com]
ghpc:
  has_to_be_used: true  # It installs nothing unless the controller takes its start-up scripts.
