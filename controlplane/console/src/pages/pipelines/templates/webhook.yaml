nodes:
  - id: 1
    type: input.http
    config:
      key: id
      auth:
        type: hmac
        header: X-Signature
        secret: { secret: webhook }
  - id: 2
    type: transform.sql
    from: [n1]
    config:
      columns: { teste: boolean }
      query: |-
        select * exclude (teste)
        from messages
        where teste is not true
  - id: 3
    type: output.postgres
    from: [n2]
    config:
      dsn: { secret: warehouse }
      table: pedidos
      mode: upsert
      key: [id]
      version: updated_at
      children: { itens: pedido_itens }
      on_reload: truncate
