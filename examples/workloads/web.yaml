apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
  namespace: team-a
spec:
  replicas: 2
  selector:
    matchLabels:
      app: web
  template:
    metadata:
      labels:
        app: web
    spec:
      nodeSelector:
        pool: trusted # wishful thinking

      containers:
      # The shop front.
      - name: app
        image: example.com/web:1
        ports:
        - containerPort: 8080
