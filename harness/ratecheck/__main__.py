from ratecheck.cli import main

main()
