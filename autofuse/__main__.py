from autofuse.cli import main

if __name__ == "__main__":
    main()
