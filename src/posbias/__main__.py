from posbias.cli.main import main

main()
