# From the root of a clone: sky jobs launch deploy/skypilot.yaml --env BUCKET=my-bucket
name: deepspeech
workdir: . # without what .skyignore lists
envs:
  BUCKET: my-bucket

resources:
  infra: aws
  cpus: 8+
  use_spot: true
  job_recovery:
    # The trainer may save and exit before SkyPilot sees that the machine is going.
    recover_on_exit_codes: [143]

# The machine's own Python may be too old, so uv fetches one.
setup: |
  pip install uv
  uv venv --python 3.11 --allow-existing .venv
  uv pip install --python .venv --constraint constraints.txt '.[pretrained,s3]'

run: |
  .venv/bin/deepspeech-app train +experiment=few_hours \
    data.train_manifest=s3://$BUCKET/data/manifest.jsonl \
    checkpointing=s3 checkpointing.s3_bucket=$BUCKET checkpointing.s3_save_folder=runs/mine
