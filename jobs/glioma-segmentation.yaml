# yaml-language-server: $schema=study.schema.json
# Outlines low-grade glioma in MRI volumes of three sequences.
dataset: glioma
