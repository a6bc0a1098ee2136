nodes:
  - id: 1
    type: input.sqlserver_cdc
    config:
      host: erp.example.com
      database: erp
      username: duto
      password: { secret: sqlserver }
      tables: [dbo.pedidos, dbo.clientes]
  - id: 2
    type: output.postgres
    from: [n1]
    config:
      dsn: { secret: warehouse }
      table: "{schema}.{table}"
      on_reload: truncate
