from featherweight.cli import main

main()
