apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: tensorwire
resources:
  - workers.yaml
  - server.yaml
# Where you pushed the images.
images:
  - name: tensorwire
    newName: registry.example/tensorwire
