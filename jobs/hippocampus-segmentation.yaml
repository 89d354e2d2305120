# yaml-language-server: $schema=study.schema.json
# Outlines the two parts of the hippocampus in MRI volumes. All else is planned from the data.
dataset: hippocampus
