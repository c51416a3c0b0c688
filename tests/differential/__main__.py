from .long_mode import main

raise SystemExit(main())
