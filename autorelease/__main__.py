from autorelease.cli.main import main

main()
