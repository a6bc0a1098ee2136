# Each night a supplier leaves its price list on SFTP, as a CSV file in Latin-1 with Brazilian numbers and dates.
# The warehouse keeps the latest price of each product, and each file is moved away once it is read.
name: csv-noturno
nodes:
  - id: 1
    type: input.files
    config:
      sftp:
        host: sftp.example.com
        host_key: SHA256:Zm9yIGV4YW1wbGUgb25seSwgbm90IGEgcmVhbCBrZXk
        username: duto
        private_key: {secret: fornecedor}
        path: entrada/*.csv
      encoding: latin-1
      poll: 5m
      after_read: move
      move_to: lidos
  - id: 2
    type: transform.sql
    from: [n1]
    config:
      locale: pt-BR
      columns: {Código: text, Descrição: text, Preço: decimal, Vigência: date}
      query: |
        select Código as sku, Descrição as nome, Preço as preco, Vigência as vigencia
        from messages
        where if(Preço is null, error('the row has no price'), true)
  - id: 3
    type: output.postgres
    from: [n2]
    config: {dsn: {secret: warehouse}, table: precos, mode: upsert, key: [sku], version: vigencia}
