# A Ray Tune sweep on GPU workers. Needs the KubeRay operator. The head makes the clips and features with its own
# Spark; add --master to use a cluster for that. Apply it again to resume an interrupted sweep.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: gpu-sweep
  namespace: codecdetect
spec:
  entrypoint: >-
    codecdetect tune /opt/codecdetect/recipes/demo-gru.toml --output s3://results/demo-gru --ray-address auto
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    headGroupSpec:
      rayStartParams:
        num-cpus: "0" # no trial runs here
        disable-usage-stats: "true"
      template:
        spec:
          serviceAccountName: codecdetect
          securityContext: { runAsNonRoot: true }
          containers:
            - name: head
              image: codecdetect:0.2.0
              resources:
                limits: { cpu: "4", memory: 12Gi }
    workerGroupSpecs:
      - groupName: gpu
        replicas: 2
        minReplicas: 2
        maxReplicas: 2
        rayStartParams: {}
        template:
          spec:
            serviceAccountName: codecdetect
            securityContext: { runAsNonRoot: true }
            tolerations:
              - { key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }
            containers:
              - name: worker
                image: codecdetect:0.2.0
                resources:
                  limits: { cpu: "4", memory: 16Gi, nvidia.com/gpu: 1 }
