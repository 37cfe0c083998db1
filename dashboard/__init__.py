"""The Streamlit pages and the program's entry point."""
