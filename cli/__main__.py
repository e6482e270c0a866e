from glassloop.cli.app import main

main()
