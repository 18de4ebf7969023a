from tracefold._command import main

main()
