from allot.cli import main

main()
