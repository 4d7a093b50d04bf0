# Apply this first. The jobs reach S3 as the service account: bind it to a role with ../s3-policy.json
# (EKS Pod Identity, or your cloud's equivalent), so that no key is stored anywhere.
apiVersion: v1
kind: Namespace
metadata:
  name: codecdetect
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: codecdetect
  namespace: codecdetect
---
# Spark's and Ray's ports are open to the jobs' own pods and to the KubeRay operator only.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: only-from-within
  namespace: codecdetect
spec:
  podSelector: {}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: {}
        - namespaceSelector:
            matchLabels: { kubernetes.io/metadata.name: ray-system }
          podSelector:
            matchLabels: { app.kubernetes.io/component: kuberay-operator }
