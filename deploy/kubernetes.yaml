apiVersion: batch/v1
kind: Job
metadata:
  name: deepspeech
spec:
  backoffLimit: 3
  podReplacementPolicy: Failed # the next pod waits until this one has saved and ended
  podFailurePolicy:
    rules:
      - action: Ignore # evictions and lost nodes do not count against backoffLimit
        onPodConditions: [{ type: DisruptionTarget, status: "True" }]
      - action: Ignore # nor does a saved stop
        onExitCodes: { operator: In, values: [143] }
      - action: FailJob # a bad setting would only fail again
        onExitCodes: { operator: In, values: [2] }
  template:
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 30 # the trainer allows itself 25 s to save
      containers:
        - name: train
          image: my-registry/deepspeech-app
          env: [{ name: BUCKET, value: my-bucket }]
          args:
            - train
            - +experiment=few_hours
            - data.train_manifest=gs://$(BUCKET)/data/manifest.jsonl
            - checkpointing=gcs
            - checkpointing.gcs_bucket=$(BUCKET)
            - checkpointing.gcs_save_folder=runs/mine
            - training.threads=4 # the default would follow the node's cores, not the pod's share
          resources:
            requests: { cpu: "4", memory: 8Gi }
