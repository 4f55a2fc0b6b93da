from vacate.cli.main import main

main()
