# This site's data and rules. No job can override them. Changes apply from the next job.

# The name that a study asks for, and the folder or manifest that holds it here.
datasets:
#  breast-ultrasound: /data/breast-ultrasound
#  lung-ct:
#    path: /data/lung-ct
#    label_map: {cancer: malignant, unclear: ignore}
#    exclude_patients: [00417, 00522]
#    unannotated: [heart]

# Models that answer encrypted prediction requests: the name that a request asks for, and the model's folder.
models:
#  lesions: /data/models/lesions

# Training uses every core, unless this says fewer, and the first GPU, unless this lists others or none.
# threads: 4
# gpus: [0, 1]

policy:
  require_encryption: true
  # Refuse a study that could sum fewer sites. With 2, each can work out the other's update.
  min_sites: 3
  # Withhold any score with fewer cases behind it.
  min_cases: 5
  # Let the other sites see this site's own model: in baselines, a warm-up, an ensemble, or a serverless study.
  share_own_model: false
  # Let the coordinator have the trained model, if the study asks and every site agrees.
  release_model: false
  # To run only differentially private studies, give the most that a dataset may ever spend.
  # max_epsilon: 8
  # max_delta: 0.00001
  # To run only studies that you have read, list what 'fedscan export' prints for each.
  # approved_studies: [breast-ultrasound-segmentation-0123456789abcdef01234567]
  # Sites that have left. They are never given a key again.
  removed_sites: []
