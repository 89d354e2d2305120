# This site's data and rules. No job can override them. Changes apply from the next job.

# The name that a study asks for, and the folder or manifest that holds it here.
datasets:
#  breast-ultrasound: /data/breast-ultrasound
#  lung-ct:
#    path: /data/lung-ct
#    label_map: {cancer: malignant, unclear: ignore}
#    exclude_patients: [00417, 00522]

# Training uses every core, unless this says fewer.
# threads: 4

policy:
  require_encryption: true
  # Refuse a study that could sum fewer sites. With 2, each can work out the other's update.
  min_sites: 3
  # Withhold any score with fewer cases behind it.
  min_cases: 5
  # Let the other sites score the model that this site trains alone.
  share_own_model: false
  # Let the coordinator have the trained model, if the study asks and every site agrees.
  release_model: false
  # To run only studies that you have read, list what 'fedscan export' prints for each.
  # approved_studies: [breast-ultrasound-segmentation-0123456789abcdef01234567]
  # Sites that have left. They are never given a key again.
  removed_sites: []
