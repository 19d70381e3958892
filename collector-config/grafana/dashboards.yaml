apiVersion: 1

providers:
  - name: wakeline
    folder: wakeline
    type: file
    options:
      path: /etc/wakeline/dashboards
