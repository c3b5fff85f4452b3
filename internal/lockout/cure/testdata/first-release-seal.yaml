# Sealed by the first release, whose seals do not allow for the tolerations that admission plugins add.
apiVersion: v1
kind: Namespace
metadata: {name: guard}
---
apiVersion: apps/v1
kind: Deployment
metadata: {namespace: guard, name: guard}
spec:
  replicas: 2
  selector: {matchLabels: {app: guard}}
  template:
    metadata: {labels: {app: guard}}
    spec:
      automountServiceAccountToken: false
      containers:
      - {name: guard, image: "example.com/guard:1", resources: {requests: {cpu: 100m}}}
---
apiVersion: v1
kind: Service
metadata: {namespace: guard, name: guard}
spec:
  selector: {app: guard}
  ports: [{port: 443}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: guard}
webhooks:
- name: guard.example.com
  sideEffects: None
  admissionReviewVersions: [v1]
  clientConfig:
    service: {namespace: guard, name: guard}
  rules:
  - {operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}
  namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: guard}}
  matchConditions:
  - name: seal.narthex.dev/guard.b826f2.efcfa0c811
    expression: |-
      !(request.operation in ["CREATE"]
      && request.resource.resource == "pods"
      && request.resource.?group.orValue("") == ""
      && request.?subResource.orValue("") == ""
      && request.?namespace.orValue("") == "guard"
      && size(object.metadata.?labels.orValue({})) <= 2
      && object.metadata.?labels.orValue({}).all(k, k in ["app", "pod-template-hash"])
      && "app" in object.metadata.?labels.orValue({})
      && object.metadata.?labels.orValue({})["app"] == "guard"
      && (!("pod-template-hash" in object.metadata.?labels.orValue({})) || object.metadata.?labels.orValue({})["pod-template-hash"].matches("^[a-z0-9]{1,10}$"))
      && size(object.metadata.?annotations.orValue({})) <= 1
      && object.metadata.?annotations.orValue({}).all(k, k in ["kubectl.kubernetes.io/restartedAt"])
      && (!("kubectl.kubernetes.io/restartedAt" in object.metadata.?annotations.orValue({})) || object.metadata.?annotations.orValue({})["kubectl.kubernetes.io/restartedAt"].matches("^[0-9T:Z+-]{20,25}$"))
      && object.metadata.?finalizers.orValue([]) == []
      && size(object.spec) <= 15
      && object.spec.all(k, k in ["automountServiceAccountToken", "containers", "dnsPolicy", "enableServiceLinks", "overhead", "preemptionPolicy", "priority", "restartPolicy", "schedulerName", "securityContext", "serviceAccount", "serviceAccountName", "terminationGracePeriodSeconds", "tolerations", "volumes"])
      && "automountServiceAccountToken" in object.spec
      && object.spec["automountServiceAccountToken"] == false
      && "containers" in object.spec
      && object.spec["containers"] != null
      && size(object.spec["containers"]) == 1
      && size(object.spec["containers"][0]) <= 7
      && object.spec["containers"][0].all(k, k in ["image", "imagePullPolicy", "name", "resources", "terminationMessagePath", "terminationMessagePolicy", "volumeMounts"])
      && "image" in object.spec["containers"][0]
      && object.spec["containers"][0]["image"] == "example.com/guard:1"
      && "imagePullPolicy" in object.spec["containers"][0]
      && object.spec["containers"][0]["imagePullPolicy"] == "IfNotPresent"
      && "name" in object.spec["containers"][0]
      && object.spec["containers"][0]["name"] == "guard"
      && "resources" in object.spec["containers"][0]
      && object.spec["containers"][0]["resources"] == {"requests": {"cpu": "100m"}}
      && "terminationMessagePath" in object.spec["containers"][0]
      && object.spec["containers"][0]["terminationMessagePath"] == "/dev/termination-log"
      && "terminationMessagePolicy" in object.spec["containers"][0]
      && object.spec["containers"][0]["terminationMessagePolicy"] == "File"
      && object.spec["containers"][0].?volumeMounts.orValue([]) == []
      && "dnsPolicy" in object.spec
      && object.spec["dnsPolicy"] == "ClusterFirst"
      && "enableServiceLinks" in object.spec
      && object.spec["enableServiceLinks"] == true
      && "restartPolicy" in object.spec
      && object.spec["restartPolicy"] == "Always"
      && "schedulerName" in object.spec
      && object.spec["schedulerName"] == "default-scheduler"
      && "securityContext" in object.spec
      && object.spec["securityContext"] == {}
      && "serviceAccount" in object.spec
      && object.spec["serviceAccount"] == "default"
      && "serviceAccountName" in object.spec
      && object.spec["serviceAccountName"] == "default"
      && "terminationGracePeriodSeconds" in object.spec
      && object.spec["terminationGracePeriodSeconds"] == 30
      && size(object.spec.?tolerations.orValue([])) <= 2
      && object.spec.?tolerations.orValue([]).filter(x, !((size(x) <= 4 && x.all(k, k in ["effect", "key", "operator", "tolerationSeconds"]) && "effect" in x && x["effect"] == "NoExecute" && "key" in x && x["key"] == "node.kubernetes.io/not-ready" && "operator" in x && x["operator"] == "Exists" && "tolerationSeconds" in x && true) || (size(x) <= 4 && x.all(k, k in ["effect", "key", "operator", "tolerationSeconds"]) && "effect" in x && x["effect"] == "NoExecute" && "key" in x && x["key"] == "node.kubernetes.io/unreachable" && "operator" in x && x["operator"] == "Exists" && "tolerationSeconds" in x && true))) == []
      && object.spec.?volumes.orValue([]) == [])
