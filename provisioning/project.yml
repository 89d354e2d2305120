# Who takes part. Copy this file, edit it, and run: fedscan provision project.yml --out kits
api_version: 3
name: consortium
description: A fedscan consortium

participants:
  # The name is the address that hospitals connect to. "localhost" serves this machine only.
  - name: localhost
    type: server
    org: coordinator
    fed_learn_port: 8002

  - name: hospital-a
    type: client
    org: hospital_a
  - name: hospital-b
    type: client
    org: hospital_b
  - name: hospital-c
    type: client
    org: hospital_c
  # For 'topology: edges', add clients named edge-1, edge-2 and so on. They hold no data and no key.

  - name: coordinator@example.org
    type: admin
    org: coordinator
    role: project_admin

builders:
  - path: nvflare.lighter.impl.workspace.WorkspaceBuilder
  - path: nvflare.lighter.impl.static_file.StaticFileBuilder
  - path: nvflare.lighter.impl.cert.CertBuilder
    args:
      root_valid_days: 3650 # Each kit's own certificate lasts 360 days.
  - path: nvflare.lighter.impl.signature.SignatureBuilder
  - path: fedscan.provision.builder.SafeKitBuilder
