nodes:
  - id: 1
    type: input.files
    config:
      sftp:
        host: sftp.example.com
        host_key: { secret: sftp-host-key }
        username: duto
        password: { secret: sftp-password }
        path: entrada/*.csv
      key: sku
  - id: 2
    type: transform.sql
    from: [n1]
    config:
      locale: pt-BR
      columns: { sku: text, preco: decimal }
      query: select * from messages
  - id: 3
    type: output.postgres
    from: [n2]
    config:
      dsn: { secret: warehouse }
      table: produtos
      mode: upsert
      key: [sku]
      on_reload: truncate
