# Each night, classify what is new in s3://calls. This pod is Spark's driver; it starts the executors, which go with it.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: nightly-classify
  namespace: codecdetect
spec:
  schedule: "0 2 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 3 # each attempt goes on where the last one stopped
      podFailurePolicy:
        rules: # status 1 means finished, with too many errors: another attempt would hide that
          - action: FailJob
            onExitCodes: { containerName: driver, operator: In, values: [1] }
      template:
        spec:
          serviceAccountName: codecdetect
          restartPolicy: Never
          securityContext: { runAsNonRoot: true }
          containers:
            - name: driver
              image: codecdetect:0.2.0
              args:
                - spark-submit
                - --master=k8s://https://kubernetes.default.svc
                - --deploy-mode=client
                - --conf=spark.driver.host=$(POD_IP)
                - --conf=spark.authenticate=true
                - --conf=spark.ui.enabled=false
                - --conf=spark.kubernetes.namespace=codecdetect
                - --conf=spark.kubernetes.driver.pod.name=$(POD_NAME)
                - --conf=spark.kubernetes.container.image=codecdetect:0.2.0
                - --conf=spark.kubernetes.authenticate.executor.serviceAccountName=codecdetect
                - --conf=spark.executor.instances=4
                - --conf=spark.executor.cores=4
                - --conf=spark.executor.memory=1g
                - --conf=spark.executor.memoryOverhead=3g # the Python processes, outside the JVM's heap
                - /opt/codecdetect/submit.py
                - classify
                - s3://calls
                - --output=s3://results/calls
              env:
                - name: POD_IP
                  valueFrom: { fieldRef: { fieldPath: status.podIP } }
                - name: POD_NAME
                  valueFrom: { fieldRef: { fieldPath: metadata.name } }
              resources:
                requests: { cpu: "1", memory: 2Gi, ephemeral-storage: 4Gi } # disk: see docs/cluster.md
                limits: { memory: 2Gi }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: start-executors
  namespace: codecdetect
rules:
  - apiGroups: [""]
    resources: [pods, configmaps, services, persistentvolumeclaims]
    verbs: [create, get, list, watch, patch, delete, deletecollection]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: start-executors
  namespace: codecdetect
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: start-executors }
subjects:
  - { kind: ServiceAccount, name: codecdetect, namespace: codecdetect }
