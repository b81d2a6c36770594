from fedfill_cli.main import main

main()
