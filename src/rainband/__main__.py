from rainband.cli import main

main()
