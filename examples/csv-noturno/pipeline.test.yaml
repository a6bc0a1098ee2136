# Run these with: duto test examples/csv-noturno
cases:
  - name: Brazilian numbers and dates get their types, and a code keeps its zeros
    input:
      value: {Código: "007", Descrição: Café, Preço: "R$ 1.234,50", Vigência: 31/12/2026}
    expect:
      - value: {sku: "007", nome: Café, preco: 1234.50, vigencia: "2026-12-31"}

  - name: a row with no price does not erase the last one
    input:
      value: {Código: "007", Descrição: Café, Preço: "", Vigência: 31/12/2026}
    rejected: the row has no price
