nodes:
  - id: 1
    type: input.postgres_cdc
    config:
      dsn: { secret: erp }
      tables: [public.pedidos, public.clientes]
  - id: 2
    type: output.postgres
    from: [n1]
    config:
      dsn: { secret: warehouse }
      table: "{schema}.{table}"
      on_reload: truncate
