nodes:
  - id: 1
    type: input.api
    config:
      url: https://api.example.com/pedidos
      auth:
        type: bearer
        token: { secret: api-token }
      since_param: updated_since
      cursor: updated_at
      key: id
  - id: 2
    type: output.s3
    from: [n1]
    config:
      bucket: acme-dados
      username: { secret: s3-key-id }
      password: { secret: s3-key }
      path: pedidos/{date}/part
      format: parquet
