# A shop sends each order whenever it changes, signed, sometimes twice and sometimes late.
# The warehouse keeps the newest version of each order in `pedidos`, and its items in `pedido_itens`.
name: webhook-pedidos
nodes:
  - id: 1
    type: input.http
    config:
      auth: {type: hmac, header: X-Signature, secret: {secret: loja}}
      status: 200
      dedupe: {header: X-Event-Id}
      key: id
  - id: 2
    type: transform.sql
    from: [n1]
    config:
      columns: {id: integer, status: text, updated_at: timestamp, total: decimal, teste: boolean, cliente: json, itens: json}
      lookups:
        produtos: {dsn: {secret: erp}, query: "select sku, nome from produtos"}
      key: id
      query: |
        select id, status, updated_at, total,
          cliente->>'uf' as uf,
          sha256(regexp_replace(cliente->>'cpf', '\D', '', 'g')) as cpf_hash,
          if(json_array_length(itens) = 0, [], (
            select list({'sku': item.sku, 'produto': p.nome, 'quantidade': item.quantidade, 'preco': item.preco} order by n)
            from unnest(itens::json[]) with ordinality as t(item, n)
            left join produtos p on p.sku = (item->>'sku')
          )) as itens
        from messages
        where teste is not true
  - id: 3
    type: output.postgres
    from: [n2]
    config:
      dsn: {secret: warehouse}
      table: pedidos
      mode: upsert
      key: [id]
      version: updated_at
      children: {itens: pedido_itens}
