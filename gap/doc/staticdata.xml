<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE Book SYSTEM "gapdoc.dtd">
<Book Name="StaticData">
<TitlePage>
  <Title>StaticData</Title>
  <Subtitle>Save &GAP; objects to files, and as constants of Julia packages</Subtitle>
  <Author>The staticdata-shim project</Author>
</TitlePage>
<TableOfContents/>
<Body>
<Chapter Label="Images"><Heading>Saving and loading</Heading>

On Julia's garbage collector, &GAP; cannot save a workspace. This package saves one object instead, with all that it
holds, to a file called an <E>image</E>. Any other &GAP; process with the package can load it, and so can Julia.

<Section Label="Files"><Heading>Files</Heading>

<ManSection>
<Func Name="SaveImage" Arg="path, obj"/>
<Description>
Saves <A>obj</A> to the file <A>path</A>, which is replaced in one step or not at all. The file keeps its owner
and permissions, and is on the disk when the function returns. If a part of <A>obj</A> cannot be saved,
the error gives its kind and the path to it, such as <C>[3].gens[1]</C>.
</Description>
</ManSection>

<ManSection>
<Func Name="LoadImage" Arg="path"/>
<Returns>the object that was saved.</Returns>
<Description>
Runs no code from the file: it calls only the recipes that are installed. A file that is corrupt, or that holds Julia
objects, gives an error.
<Example><![CDATA[
gap> file := Filename( DirectoryTemporary(), "example.image" );;
gap> G := Group( GeneratorsOfGroup( MathieuGroup( 12 ) ) );; Size( G );
95040
gap> SaveImage( file, rec( group := G, field := GF( 9 ), numbers := [ 2/3,, E( 5 ) ] ) );
gap> loaded := LoadImage( file );;
gap> HasSize( loaded.group ) and HasStabChainMutable( loaded.group );
true
gap> loaded.numbers;
[ 2/3,, E(5) ]
]]></Example>
</Description>
</ManSection>
</Section>

<Section Label="What"><Heading>What is saved</Heading>
<List>
<Mark>Plain data</Mark>
<Item>Integers, rationals, cyclotomics, finite field elements, floats, booleans, characters, strings, ranges, boolean
  lists, lists, records, permutations, transformations, partial permutations, and compressed vectors and matrices.
  Sharing, cycles and mutability are kept, at any depth.</Item>
<Mark>The library's global objects</Mark>
<Item>A domain, function, type or family that is the value of a read-only variable of the library is saved as that
  name, and loads as the identical object.</Item>
<Mark>Finite fields and residue rings</Mark>
<Item>A field keeps its subfield, its defining polynomial and its basis.</Item>
<Mark>Permutation and matrix groups</Mark>
<Item>A group keeps its generators and, where they are known, its size, its stabiliser chain, its name and a few
  properties. It forgets its parent.</Item>
</List>
</Section>

<Section Label="Hooks"><Heading>Saving other objects</Heading>

<ManSection>
<Func Name="InstallImageRecipe" Arg="name, filter, save, load"/>
<Description>
Installs a recipe for the objects for which <A>filter</A> gives <K>true</K>. <A>save</A> takes such an object and
returns its data: anything that can be saved, and that does not lead back to the object. <A>load</A> takes that data,
completely loaded, and returns the object. It should check the data, which comes from a file.
<P/>
Files know the recipe by the string <A>name</A>, so begin it with the name of your package. The newest recipe that
applies is used, and one of the same name is replaced. An error in a recipe fails the save or the load. No garbage
is collected while a recipe runs, and it cannot call <Ref Func="SaveImage"/> or <Ref Func="LoadImage"/>.
<Example><![CDATA[
gap> InstallImageRecipe( "example.pc group", IsPcGroup,
>      G -> [ CodePcGroup( G ), Size( G ) ], data -> PcGroupCode( data[1], data[2] ) );
gap> SaveImage( file, SmallGroup( 24, 12 ) );
gap> IdGroup( LoadImage( file ) );
[ 24, 12 ]
]]></Example>
</Description>
</ManSection>

<ManSection>
<Func Name="InstallImageGlobal" Arg="name"/>
<Description>
Has the value of the read-only variable <A>name</A> saved as that name, like the library's own objects. Call it where
the variable is defined, so that the process that loads the file has called it too. Plain data is always saved by value.
<Example><![CDATA[
gap> BindGlobal( "ExampleFreeGroup", FreeGroup( 2 ) );
gap> InstallImageGlobal( "ExampleFreeGroup" );
gap> SaveImage( file, [ ExampleFreeGroup ] );
gap> IsIdenticalObj( LoadImage( file )[1], ExampleFreeGroup );
true
]]></Example>
</Description>
</ManSection>
</Section>
</Chapter>
</Body>
<TheIndex/>
</Book>
