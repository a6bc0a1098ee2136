# An ERP's API is asked for the orders that have changed, page by page, and each version of an order is kept in S3 as Parquet.
name: api-para-s3
nodes:
  - id: 1
    type: input.api
    config:
      url: https://erp.example.com/v1/pedidos
      auth: {type: bearer, token: {secret: erp-api}}
      cursor: updated_at
      since_param: updated_since
      key: id
      poll: 5m
  - id: 2
    type: output.s3
    from: [n1]
    config:
      bucket: lago
      region: sa-east-1
      username: AKIAIOSFODNN7EXAMPLE
      password: {secret: s3}
      path: pedidos
      format: parquet
