from columnar_ingest.cli import main

raise SystemExit(main())
