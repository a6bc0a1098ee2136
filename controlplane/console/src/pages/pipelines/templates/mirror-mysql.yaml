nodes:
  - id: 1
    type: input.mysql_cdc
    config:
      host: loja.example.com
      database: loja
      username: duto
      password: { secret: mysql }
      tables: [pedidos, clientes]
  - id: 2
    type: output.postgres
    from: [n1]
    config:
      dsn: { secret: warehouse }
      table: "{schema}.{table}"
      on_reload: truncate
