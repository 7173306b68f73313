# A JobSet for a spot TPU v5e slice of four hosts on GKE. Replace IMAGE and BUCKET, then: kubectl apply -f tpu-job.yaml
# If any host stops, all restart, and the same command resumes from the chunks in the bucket.
apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata:
  name: jaxrobust
  annotations:
    alpha.jobset.sigs.k8s.io/exclusive-topology: cloud.google.com/gke-nodepool
spec:
  failurePolicy:
    maxRestarts: 50
  replicatedJobs:
    - name: slice
      replicas: 1
      template:
        spec:
          parallelism: 4
          completions: 4
          backoffLimit: 0
          template:
            metadata:
              annotations:
                gke-gcsfuse/volumes: "true"
            spec:
              restartPolicy: Never
              terminationGracePeriodSeconds: 25
              serviceAccountName: jaxrobust  # It needs read and write access to BUCKET.
              nodeSelector:
                cloud.google.com/gke-spot: "true"
                cloud.google.com/gke-tpu-accelerator: tpu-v5-lite-podslice
                cloud.google.com/gke-tpu-topology: 4x4
              containers:
                - name: jaxrobust
                  image: IMAGE
                  args:
                    - evaluate
                    - --distributed
                    - --model=gs://BUCKET/model
                    - --data=/bucket/data.npz
                    - --defenses=none,codip,adaptive_bn
                    - --threats=linf:8/255
                    - --compilation_cache=gs://BUCKET/cache
                    - --out=gs://BUCKET/runs/first
                  ports:
                    - containerPort: 8471
                    - containerPort: 8476
                  resources:
                    limits:
                      google.com/tpu: 4
                  volumeMounts:
                    - {name: bucket, mountPath: /bucket, readOnly: true}
              volumes:
                - name: bucket
                  csi:
                    driver: gcsfuse.csi.storage.gke.io
                    readOnly: true
                    volumeAttributes: {bucketName: BUCKET, mountOptions: implicit-dirs}
