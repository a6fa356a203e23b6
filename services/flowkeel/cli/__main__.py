from flowkeel.cli.main import main

main()
