"""Lists the commands in the sections and the order in which help and the reference page show them, with examples."""
# verbatim file: the examples are commands.

from duto_i18n import tr

SECTIONS: dict[str, dict[str, dict[str, str | None]]] = {
    "duto": {
        tr("Run Duto"): {
            "up": "duto up --kafka kafka1:9092,kafka2:9092",
            "demo": "duto demo --orders 1000",
            "console": "duto console",
        },
        tr("Write and test a pipeline"): {
            "validate": "duto validate examples/vendas",
            "check": "duto check examples/vendas",
            "try": "duto try examples/vendas --save",
            "test": "duto test examples/vendas",
            "draft": None,
        },
        tr("Publish and control a pipeline"): {
            "plan": "duto plan examples/vendas",
            "publish": "duto publish examples/vendas -m 'Reject orders without a quantity'",
            "versions": "duto versions vendas",
            "rollback": "duto rollback vendas 2",
            "pause": "duto pause vendas n3",
            "resume": "duto resume vendas n3",
            "delete": "duto delete vendas",
            "removals": "duto removals",
        },
        tr("Observe"): {
            "status": "duto status vendas",
            "topics": "duto topics vendas",
            "tail": "duto tail vendas-n1-out --follow",
            "logs": "duto logs vendas n2 --follow",
            "events": "duto events vendas",
            "verify": "duto verify espelho --repair",
        },
        tr("Recover"): {
            "dead-letters": "duto dead-letters vendas --by-cause",
            "correct": 'duto correct vendas n2 5f1c09ab --value \'{"pedido_id": 7, "quantidade": 1}\'',
            "redrive": "duto redrive vendas n2 --cause b3329f00",
            "discard": "duto discard vendas n2 --state superseded",
            "replay": "duto replay vendas n3 --from-time 2h --wait",
        },
        tr("Analyse"): {"medallion": None},
        tr("Manage access"): {
            "secret": None,
            "token": None,
            "audit": "duto audit -n 20",
            "kafka-client": "duto kafka-client",
        },
    },
    "duto draft": {tr("Commands"): {"save": "duto draft save examples/vendas", "show": "duto draft show vendas"}},
    "duto secret": {
        tr("Commands"): {
            "set": "duto secret set warehouse < dsn.txt",
            "list": "duto secret list",
            "delete": "duto secret delete warehouse",
        }
    },
    "duto token": {
        tr("Commands"): {
            "create": "duto token create ana --role editor --workspace acme",
            "list": "duto token list",
            "revoke": "duto token revoke ana",
        }
    },
    "duto medallion": {
        tr("Run a project"): {
            "run": "duto medallion run examples/medallion/vendas",
            "ingest": "duto medallion ingest vendas tb_vendas",
            "backfill": "duto medallion backfill vendas --since 2026-03-01",
            "retry": "duto medallion retry vendas",
            "runs": "duto medallion runs vendas",
            "cancel": "duto medallion cancel vendas 20260301-143000123456-9f2c",
        },
        tr("Read the results"): {
            "query": "duto medallion query 'SELECT * FROM acme_gold.gold_kpis'",
            "dashboard": "duto medallion dashboard vendas",
            "tables": "duto medallion tables vendas",
            "sources": "duto medallion sources vendas",
            "profile": "duto medallion profile vendas silver:vendas",
            "rejected": "duto medallion rejected vendas silver:vendas --reason preco",
            "drift": "duto medallion drift vendas",
            "accept": "duto medallion accept vendas tb_vendas",
        },
        tr("Publish a project"): {
            "validate": "duto medallion validate examples/medallion/vendas",
            "compare": "duto medallion compare examples/medallion/vendas",
            "draft": None,
            "publish": "duto medallion publish examples/medallion/vendas",
            "list": "duto medallion list",
            "versions": "duto medallion versions vendas",
            "rollback": "duto medallion rollback vendas 2",
            "delete": "duto medallion delete vendas",
        },
    },
    "duto medallion draft": {
        tr("Commands"): {
            "save": "duto medallion draft save examples/medallion/vendas",
            "show": "duto medallion draft show vendas",
        }
    },
}
"""For each group of commands, its sections. A section maps each command to its example, and a subgroup to None."""
